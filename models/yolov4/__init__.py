"""YOLOv4, YOLOv4-tiny and darknet's other detectors."""
