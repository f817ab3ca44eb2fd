"""The parts of the serving log, which `serving_log.py` puts together."""
