# A start for your own file. The values are the defaults; docs/parameters.md lists every parameter.
/**:
  ros__parameters:
    tracker: mcft  # jcda_invsr, mcft or dcf
    seed: 0
    reference_camera: rgb  # or thermal: the camera in whose pixels boxes are given
    sync: nearest
    coast_timeout: 1.0
    lost_timeout: 30.0
    # initial_box: [199.0, 108.0, 17.0, 45.0]
