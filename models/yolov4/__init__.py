"""YOLOv4 and YOLOv4-tiny."""
