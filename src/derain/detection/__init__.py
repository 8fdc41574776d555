"""The effect of rain and deraining on a pretrained detector."""
