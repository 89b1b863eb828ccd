"""Rebuild SigLIP's files: `python -m topcap_training.encoder_templates DATA_DIRECTORY`."""

import logging

import typer

from topcap_training.encoder_templates.build import build_encoders

logging.basicConfig(format="%(message)s")
logging.getLogger("topcap").setLevel(logging.INFO)
typer.run(build_encoders)
