"""Convert training runs to ONNX files with a model card."""
