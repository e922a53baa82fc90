from earwitness.training.caption_labels import labels_in

__all__ = ["labels_in"]
