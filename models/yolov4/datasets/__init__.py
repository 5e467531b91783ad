"""Labelled data sets, in COCO's format and in darknet's."""
