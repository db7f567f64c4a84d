# MCFT with the paper's features and numbers, and none of the shell's extras but motion prediction.
/**:
  ros__parameters:
    tracker: mcft
    shell:
      camera_weights: false
      camera_motion: false
      size: false
      look_alikes: false
      verify: false
      search: false
      network: false
      parallax: false
    mcft:
      # Given by the paper.
      features: hog
      target_samples: 200
      background_samples: 200
      target_atoms: 200
      background_atoms: 200
      ksvd_iterations: 5
      sparsity: 0.5
      coupling: 1.0e-6
      decay: 1.0e-6
      label_loss: 0.4
      code_loss: 0.6
      learning_rate: 0.2
      # Not given by the paper, and chosen by measurement.
      training_steps: 100
      label_weight: 1.0
      pool_size: 20
      update_backgrounds: 3
      update_rate: 0.2
      replay: 0.0
      particles:
        candidates: 300
        scouts: 0
        spread: 0.4
        cells: 5
        jitter: 0.02
