"""The networks of the DeepBox paper: Fast DeepBox, and DeepBox on warped crops."""
