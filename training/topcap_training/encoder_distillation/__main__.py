"""Rebuild the shipped student: `python -m topcap_training.encoder_distillation DIRECTORY...`."""

import logging

import typer

from topcap_training.encoder_distillation.pretraining import pretrain_student

logging.basicConfig(format="%(message)s")
logging.getLogger("topcap").setLevel(logging.INFO)
typer.run(pretrain_student)
