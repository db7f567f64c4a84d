# Give this file as registration.file. Points are in pixels; the top left pixel's centre is 0, 0.
format: rgbt_tracker_registration
version: 1
method: projective, from 4 points, which it misses by at most 0.0 px
rgb_size: [640, 480]
thermal_size: [320, 256]
thermal_to_rgb:
- [1.5919905818835982, -0.0041947806392429905, 74.09740710298377]
- [0.008537652369744573, 1.5810860337248422, 38.110664192740124]
- [-2.9613801577371223e-05, -3.95734022570092e-05, 1.0]
