format: rgbt_tracker_calibration
rgb:
  size: [640, 480]
  focal_length: [554.2562584220408, 554.2562584220408]
  principal_point: [319.5, 239.5]
  distortion_model: plumb_bob
  distortion_coefficients: []
thermal:
  size: [320, 256]
  focal_length: [343.12110728152936, 343.12110728152936]
  principal_point: [159.5, 127.5]
  distortion_model: plumb_bob
  distortion_coefficients: []
thermal_in_rgb:
  translation: [0.06000000000000001, -0.019984002133219575, -0.0007997866837326874]
  rotation_xyzw: [-0.004962314514725132, 0.007517242724766292, 0.005337154770104779,
    0.9999451891356015]
