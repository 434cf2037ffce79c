"""Policies as ONNX models that run without zoo-core."""
