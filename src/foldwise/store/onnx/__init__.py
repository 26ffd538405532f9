"""Export to ONNX, by tracing a model's NumPy code."""
