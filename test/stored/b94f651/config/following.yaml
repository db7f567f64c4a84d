# Follow one person from a ground robot, by day or night, with no box and no detector. docs/following.md explains it.
/**:
  ros__parameters:
    tracker: mcft  # the one that docs/following.md has figures for
    reference_camera: thermal  # the camera that still sees at night
    fixed_frame: odom
    lost_timeout: 60.0
    max_targets: 2  # room for a click on the right person, if the wrong one was started
    acquire:
      mode: warm
      min_size: 40.0  # pixels; passes over small warm things, and people who are far off
    primary:
      prefer: central
      replace: false  # after the leader has expired, follow nobody else
    range:
      target_height: 1.75  # metres; used whenever there is neither depth nor a scan of the leader
