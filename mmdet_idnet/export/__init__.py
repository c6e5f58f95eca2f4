"""One ONNX graph for the detector, the second look, selection and the score map.

Only `onnx_file` and `rewriters` need the `export` extra.
"""
