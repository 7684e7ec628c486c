"""From a trained run to a bundle: export, quantization and the accuracy gate."""
