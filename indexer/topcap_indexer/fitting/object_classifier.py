"""Train one linear SVM per object, and calibrate it with Platt scaling.

All objects are solved together, with two matrix products per iteration. The objective is that of
scikit-learn's `LinearSVC`, which would make one slower pass over the vectors per object and fold.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize

from topcap_engine.common.arrays import Floats, sigmoid
from topcap_engine.models.object_classifier import ObjectClassifier

SVM_C = 0.25  # for centered vectors of mean norm 1; the best mAP on COCO's validation split
FOLD_COUNT = 3
MAX_LBFGS_ITERATIONS = 25  # more do not raise the validation mAP
# With a few examples the out-of-fold scores are noise, and could even invert the sigmoid. A
# Gaussian prior on its slope, centered on the typical value, prevents that.
SLOPE_PRIOR_MEAN = 4.0
SLOPE_PRIOR_PRECISION = 0.5

type Objective = Callable[[Floats], tuple[float, Floats]]  # parameters to (loss, gradient)


def fit_object_classifier(
    vectors: Floats, labels: Sequence[set[str]], names: Sequence[str]
) -> ObjectClassifier:
    """Fit an SVM for each object, and calibrate it on its out-of-fold scores.

    Args:
        vectors: The photos' vectors: (photos, dimension).
        labels: The objects in each photo.
        names: The objects to classify.
    """
    if not names:
        return ObjectClassifier(
            names=(),
            weights=np.zeros((0, vectors.shape[1])),
            biases=np.zeros(0),
            prevalence=np.zeros(0),
        )
    targets = np.array([[name in objects for name in names] for objects in labels], np.float32)
    mean = vectors.mean(axis=0)
    mean_norm = max(float(np.linalg.norm(vectors - mean, axis=1).mean()), 1e-3)
    bias_column = np.ones(len(vectors))
    inputs = np.column_stack([(vectors - mean) / mean_norm, bias_column]).astype(np.float32)

    slopes, offsets = fit_platt_scaling(_compute_out_of_fold_scores(inputs, targets), targets)
    coefficients = fit_svms(inputs, targets) * slopes
    weights = coefficients[:-1].T / mean_norm
    return ObjectClassifier(
        names=tuple(names),
        weights=weights.astype(np.float32),
        biases=(coefficients[-1] + offsets - weights @ mean).astype(np.float32),
        prevalence=targets.mean(axis=0),
    )


def fit_svms(inputs: Floats, targets: Floats) -> Floats:
    """Minimize |w|² / 2 + C Σ max(0, 1 - y w·x)² for every object.

    Args:
        inputs: (photos, dimension + 1), whose last column is ones.
        targets: (photos, objects) of 0 or 1.

    Returns:
        The coefficients (dimension + 1, objects), whose last row is the bias.
    """
    signs = 2 * targets - 1
    # The bias has far more curvature than the weights, so it is rescaled to precondition L-BFGS.
    scale = np.append(np.ones(inputs.shape[1] - 1), 0.1).astype(np.float32)[:, None]

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        weights = parameters.astype(np.float32) * scale
        hinge_loss = np.maximum(0, 1 - signs * (inputs @ weights))
        loss = np.sum(weights**2, dtype=float) / 2 + SVM_C * np.sum(hinge_loss**2, dtype=float)
        return loss, scale * (weights - 2 * SVM_C * (inputs.T @ (signs * hinge_loss)))

    initial_parameters = np.zeros((inputs.shape[1], targets.shape[1]))
    return scale * _minimize_objective(compute_loss_and_gradient, initial_parameters)


def fit_platt_scaling(scores: Floats, targets: Floats) -> Floats:
    """Fit P = sigmoid(slope × score + offset) to Platt's smoothed targets.

    Args:
        scores: The SVMs' decision values: (photos, objects).
        targets: (photos, objects) of 0 or 1.

    Returns:
        The slopes and the offsets: (2, objects).
    """
    positive_counts = targets.sum(axis=0)
    negative_counts = len(targets) - positive_counts
    smoothed_targets = np.where(
        targets, (positive_counts + 1) / (positive_counts + 2), 1 / (negative_counts + 2)
    )

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        slopes, offsets = parameters
        logits = slopes * scores + offsets
        slope_deviations = slopes - SLOPE_PRIOR_MEAN
        prior_gradient = SLOPE_PRIOR_PRECISION * slope_deviations
        errors = sigmoid(logits) - smoothed_targets
        cross_entropy = np.sum(np.logaddexp(0, logits) - smoothed_targets * logits)
        gradient = np.stack([(errors * scores).sum(axis=0) + prior_gradient, errors.sum(axis=0)])
        return cross_entropy + prior_gradient @ slope_deviations / 2, gradient

    initial_parameters = np.outer([SLOPE_PRIOR_MEAN, 0], np.ones(targets.shape[1]))
    return _minimize_objective(compute_loss_and_gradient, initial_parameters)


def _compute_out_of_fold_scores(inputs: Floats, targets: Floats) -> Floats:
    """Score each photo with SVMs that were fitted to the other folds: (photos, objects)."""
    scores = np.zeros_like(targets)
    folds = np.random.default_rng(0).permutation(len(inputs)) % FOLD_COUNT
    for fold in range(FOLD_COUNT):
        is_held_out = folds == fold
        coefficients = fit_svms(inputs[~is_held_out], targets[~is_held_out])
        scores[is_held_out] = inputs[is_held_out] @ coefficients
    return scores


def _minimize_objective(objective: Objective, initial_parameters: Floats) -> Floats:
    """Run L-BFGS on a matrix of parameters."""
    shape = initial_parameters.shape

    def evaluate_flattened(parameters: Floats) -> tuple[float, Floats]:
        loss, gradient = objective(parameters.reshape(shape))
        return loss, gradient.ravel().astype(np.float64)

    result = minimize(
        evaluate_flattened,
        initial_parameters.ravel(),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": MAX_LBFGS_ITERATIONS, "maxcor": 5},
    )
    return np.reshape(result.x, shape)
