/**:
  ros__parameters:
    jcda_invsr:
      features: hog_colour
      second_features: lbp
      second_weight: 0.15
      positives: 40
      negatives: 80
      anchors: 10
      template_period: 2
      new_negatives: 4
      sparsity: 0.2
      margin_projection: true
      correlation_projection: true
      principal_size: 64
      margin_size: 40
      correlation_size: 32
      ridge: 1.0
      alternations: 2
      renewal_period: 20
      svm_frames: 5
      svm_period: 50
      particles:
        candidates: 50
        scouts: 60
        averaged: 10
        spread: 1.0
        scale_spread: 0.005
        aspect_spread: 0.002
        rotation_spread: 0.005
        skew_spread: 0.001
        cells: 7
        context: 1.2
        jitter: 0.02
        clearance: 0.25
    mcft:
      features: hog_colour
      sparse_codes: true
      target_samples: 30
      background_samples: 100
      target_atoms: 8
      background_atoms: 32
      ksvd_iterations: 3
      sparsity: 0.25
      coupling: 0.05
      decay: 0.01
      label_loss: 0.4
      code_loss: 0.6
      learning_rate: 0.2
      training_steps: 40
      label_weight: 0.4
      pool_size: 60
      update_period: 1
      update_targets: 1
      update_backgrounds: 1
      replay: 0.35
      update_rate: 0.06
      particles:
        candidates: 50
        scouts: 60
        averaged: 10
        spread: 1.0
        scale_spread: 0.005
        aspect_spread: 0.002
        rotation_spread: 0.005
        skew_spread: 0.001
        cells: 7
        context: 1.2
        jitter: 0.004
        clearance: 0.25
    dcf:
      window_cells: 32
      target_cells: 9
      temporal_weight: 10.0
      update_period: 2
      histogram_weight: 0.4
    tracker: dcf
    seed: 0
    reference_camera: rgb
    coast_timeout: 1.0
    lost_timeout: 12.5
    max_targets: 32
    shell:
      camera_weights: true
      camera_motion: true
      size: true
      look_alikes: true
      verify: true
      search: true
      network: true
      parallax: true
    primary:
      prefer: central
      replace: false
    acquire:
      mode: none
      min_size: 4.0
      max_size: 0.0
      delay: 0.4
    rgb:
      field_of_view: 0.0
      frame_id: ''
      rectified: auto
      stamps: auto
      ignore: []
    thermal:
      field_of_view: 0.0
      frame_id: ''
      rectified: auto
      stamps: auto
      ignore: []
    initial_box: []
    sync: nearest
    sync_slop: 0.05
    fixed_frame: odom
    frame_prefix: ''
    publish_tf: true
    autostart: true
    pairing:
      thermal_offset: 0.0
      max_wait: 0.1
      max_age: 0.35
      max_skew: 0.3
      history: 1.2
    registration:
      file: ''
      homography: []
      distance: 10.0
      kalibr_rgb: ''
      kalibr_thermal: ''
    depth:
      field_of_view: 0.0
      frame_id: ''
      rectified: auto
      stamps: auto
      max_age: 0.3
      error: 0.01
    range:
      source: auto
      target_height: 0.0
      height_error: 0.02
      ground_frame: ''
      camera_height: 0.0
      camera_pitch: 0.0
      ground_error: 0.003
      scan:
        max_age: 0.3
        error: 0.1
    filter:
      agility: 0.5
      box_error: 0.0
      max_tf_delay: 0.5
    detector:
      class_id: ''
      min_score: 0.0
    annotated:
      rate: 0.0
      scale: 1.0
      max_bitrate: 1.8
