"""ONNX Runtime and PyTorch behind one interface."""
