"""One batch of images or texts through the encoder, in whichever process this is."""

import threading
from dataclasses import replace
from importlib import import_module

from dpmk.ingest.cleaning import cleaned
from dpmk.ingest.encoders.models import Encoder
from dpmk.ingest.findings import Finding, FoundSet
from dpmk.ingest.options import Options

_ONE_AT_A_TIME = threading.Lock()  # a worker's threads share one model, which uses all its cores


def encode(sets: list[FoundSet], are_images: bool, options: Options) -> list[list[Finding]]:
    """What becomes of each set."""
    module = import_module(f"dpmk.ingest.encoders.{'images' if are_images else 'texts'}")
    with _ONE_AT_A_TIME:
        encoder = Encoder(str(options.encoder), options.encoder_version)
        results = module.encode(encoder, [replace(found, places=()) for found in sets])
    return [[done for one in own for done in _finished(one, options)] for own in results]


def _finished(finding: Finding, options: Options) -> list[Finding]:
    if not isinstance(finding, FoundSet):
        return [finding]
    return list(cleaned(replace(finding, raw=None, may_be_padded=False), options))
