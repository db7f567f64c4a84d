# JCDA-InvSR with the paper's features and numbers, and none of the shell's extras but motion prediction.
/**:
  ros__parameters:
    tracker: jcda_invsr
    shell:
      camera_weights: false
      camera_motion: false
      size: false
      look_alikes: false
      verify: false
      search: false
      network: false
      parallax: false
    jcda_invsr:
      # Given by the paper.
      features: pixels
      second_features: lbp
      positives: 200
      negatives: 100
      sparsity: 0.1
      renewal_period: 10
      svm_frames: 5
      svm_period: 50
      # Not given by the paper, and chosen by measurement; so are the particles' values, but for their number.
      second_weight: 0.5
      anchors: 100
      particles:
        candidates: 600
        scouts: 0
        spread: 0.4
        scale_spread: 0.015
        context: 1.0
