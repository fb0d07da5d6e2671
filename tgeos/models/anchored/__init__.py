"""The default emulator, which predicts the change from the base run."""
