"""An inference-only Zipformer (Yao et al. 2024), for icefall and `zipformer` checkpoints."""
