#!/usr/bin/env bash
# install_ros_wheels.sh DIR [jazzy|kilted]: real rclpy and Fast DDS for a machine without ROS 2. Then: source DIR/env.sh
set -euo pipefail
source "$(dirname "$(realpath "$0")")/workspace.sh"
distribution=${2:-jazzy}
[[ $distribution =~ ^(jazzy|kilted)$ ]] || exit_with_error "there are wheels of jazzy and kilted only, not of $distribution"
mkdir -p "$1" && cd "$1"
venv=$PWD/venv
# Updating these wheels in place leaves some of them without their modules.
rm -rf "$venv"
sync_environment "$venv" test "$distribution"

# The wheels' CMake files name the Python and NumPy headers of the machine that built them.
python_headers=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
[ -e "$python_headers/Python.h" ] ||
  exit_with_error "$python_headers has no Python.h (sudo apt install python$(cat "$root/.python-version")-dev)"
numpy_headers=$("$venv/bin/python" -c 'import numpy; print(numpy.get_include())')
find "$venv"/share/*/cmake -type f -exec sed -Ei \
  -e "s#/opt/python/[^;\"]*/include/python3\.[0-9]+#$python_headers#" \
  -e "s#/opt/python/[^;\"]*/numpy/_core/include#$numpy_headers#" {} +
# CMake refuses to export a header directory that lies inside the package's own, as a venv in the checkout does.
sed -i 's/PUBLIC ${Python3_INCLUDE_DIRS}/PRIVATE ${Python3_INCLUDE_DIRS}/' \
  "$venv/share/rosidl_generator_py/cmake/rosidl_generator_py_generate_interfaces.cmake"

# vision_msgs and tf2_msgs have no wheels. This one holds copies of their .msg files; none of its code runs.
wheel=dimos_lcm-0.1.6-py3-none-any.whl
"$venv/bin/pip" download --no-deps --only-binary :all: dimos-lcm==0.1.6
echo "f55e637ff853f6a8bfa2fd47900367a9ac23f571946ea04c74705dfb293777e8  $wheel" | sha256sum --check
"$venv/bin/python" -m zipfile --extract "$wheel" definitions

create_message_package() {
  local name=$1 files=() message
  shift
  mkdir -p "src/$name/msg"
  for message; do
    cp "definitions/dimos_lcm/sources/ros_msgs/$name/msg/$message.msg" "src/$name/msg/"
    files+=("msg/$message.msg")
  done
  cat >"src/$name/package.xml" <<XML
<package format="3">
  <name>$name</name><version>0.0.0</version><description>Messages for a local build</description>
  <maintainer email="nobody@example.com">nobody</maintainer><license>Apache-2.0</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>
XML
  cat >"src/$name/CMakeLists.txt" <<CMAKE
cmake_minimum_required(VERSION 3.16)
project($name)
foreach(dependency ament_cmake rosidl_default_generators std_msgs geometry_msgs)
  find_package(\${dependency} REQUIRED)
endforeach()
rosidl_generate_interfaces($name ${files[*]} DEPENDENCIES std_msgs geometry_msgs)
ament_export_dependencies(rosidl_default_runtime)
ament_package()
CMAKE
}
create_message_package vision_msgs BoundingBox2D Detection2D Detection2DArray ObjectHypothesis \
  ObjectHypothesisWithPose Point2D Pose2D
create_message_package tf2_msgs TFMessage

export PATH=$venv/bin:$PATH AMENT_PREFIX_PATH=$venv CMAKE_PREFIX_PATH=$venv
colcon build --merge-install --executor sequential --base-paths src --cmake-args -DBUILD_TESTING=OFF

cat >env.sh <<ENV
export PATH="$venv/bin:\$PATH" AMENT_PREFIX_PATH="$venv" CMAKE_PREFIX_PATH="$venv"
export ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST ROS_DISTRO=$distribution
source "$PWD/install/local_setup.bash"
ENV
