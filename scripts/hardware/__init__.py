"""The parts of `check_hardware.py`."""
