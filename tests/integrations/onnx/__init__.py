"""Exported models hold only standard ONNX, and onnxruntime gives boxwood's results with them.

An export takes seconds, so the variants of a family are the named outputs of one model.
"""
