# Give this file as registration.file. Points are in pixels; the top left pixel's centre is 0, 0.
format: rgbt_tracker_registration
version: 1
method: similarity, from 4 points, each within 7.1 px of where the others put it
rgb_size: [640, 480]
thermal_size: [320, 256]
thermal_to_rgb:
- [1.6136435331230288, -0.006466876971608944, 75.15772870662468]
- [0.006466876971608944, 1.6136435331230288, 37.44164037854887]
- [0.0, 0.0, 1.0]
