"""Box geometry and kernels: arrays in, arrays out. A box is float32 XYXY, 0-based and continuous."""
