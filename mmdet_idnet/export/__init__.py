"""One ONNX graph for the detector, the second look, selection and the score map.

Only `onnx_file` needs the `export` extra.
"""
