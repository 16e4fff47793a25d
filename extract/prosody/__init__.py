"""The causal prosody bank: 41 features in five families."""
