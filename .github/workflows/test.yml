name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # Installs as docs/robot.md tells users to.
  ros:
    strategy:
      fail-fast: false
      matrix:
        distribution: [humble, jazzy, kilted, lyrical]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container:
      image: ros:${{ matrix.distribution }}-ros-base
      # The tests run more processes with the profile for large images than Docker's 64 MB would hold.
      options: --shm-size=1g
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
        with:
          path: src/rgbt_tracker_ros
      - name: Install the dependencies
        env:
          DEBIAN_FRONTEND: noninteractive
        run: |
          apt-get update
          apt-get install --yes python3-venv
          rosdep update --rosdistro "$ROS_DISTRO"
          rosdep install --from-paths src --ignore-src -y
          python3 -m venv --system-site-packages /opt/venv
          source /opt/venv/bin/activate
          numpy=$(python3 -c 'import numpy; print(numpy.__version__)')
          packages=(--group=src/rgbt_tracker_ros/pyproject.toml:{robot,test} "numpy~=$numpy")
          [ "$ROS_DISTRO" != humble ] || packages+=("pytest<8")
          pip install --upgrade pip
          pip install "${packages[@]}"
      - name: Build
        run: |
          # shellcheck source=/dev/null
          source "/opt/ros/$ROS_DISTRO/setup.bash"
          source /opt/venv/bin/activate
          colcon build --cmake-args -DPython3_EXECUTABLE=/opt/venv/bin/python3
      - name: Test
        run: |
          source install/setup.bash
          source /opt/venv/bin/activate
          colcon test --event-handlers console_direct+ --return-code-on-test-failure

  docker:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - run: docker build --tag rgbt_tracker .
      - run: docker run --rm rgbt_tracker ros2 run rgbt_tracker_ros demo

  versions:
    strategy:
      fail-fast: false
      matrix:
        stack: [oldest, newest]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - run: make test-versions STACKS=${{ matrix.stack }}

  # The route of a machine with no ROS 2.
  wheels:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - run: make demo test
