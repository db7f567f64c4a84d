"""3D localization: bearings, range estimators and the position filter."""
