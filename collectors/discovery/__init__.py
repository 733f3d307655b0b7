"""Discovery of devices, their interfaces and sensors, and the OIDs to poll."""
