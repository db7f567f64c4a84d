# The package on ROS 2's own image. docs/robot.md says how to run it.
ARG ROS_DISTRO=jazzy
FROM ros:${ROS_DISTRO}-ros-base
SHELL ["/bin/bash", "-c"]
WORKDIR /workspace

# The dependencies come first, so that a change to the code does not install them again.
COPY package.xml src/rgbt_tracker_ros/
RUN export DEBIAN_FRONTEND=noninteractive \
    && apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && rosdep update --rosdistro "$ROS_DISTRO" \
    && source "/opt/ros/$ROS_DISTRO/setup.bash" \
    && rosdep install --from-paths src --ignore-src -y -t buildtool -t build -t exec \
    && rm -rf /var/lib/apt/lists/*

# What rosdep lacks. NumPy stays at the system's minor version, for which cv_bridge was built.
COPY pyproject.toml src/rgbt_tracker_ros/
RUN python3 -m venv --system-site-packages /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --upgrade pip \
    && /opt/venv/bin/pip install --no-cache-dir --group src/rgbt_tracker_ros/pyproject.toml:robot \
       "numpy~=$(python3 -c 'import numpy; print(numpy.__version__)')"

COPY . src/rgbt_tracker_ros/
RUN source "/opt/ros/$ROS_DISTRO/setup.bash" \
    && colcon build --cmake-args -DBUILD_TESTING=OFF \
    && rm -rf build log

ENV PATH=/opt/venv/bin:$PATH NUMBA_CACHE_DIR=/var/cache/rgbt_tracker
ENTRYPOINT ["/bin/bash", "-c", "source /workspace/install/setup.bash && exec \"$@\"", "bash"]
CMD ["ros2", "launch", "rgbt_tracker_ros", "tracker.launch.py"]
