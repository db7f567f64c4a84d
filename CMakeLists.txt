cmake_minimum_required(VERSION 3.16)
project(rgbt_tracker_ros)

set(message_packages builtin_interfaces geometry_msgs std_msgs vision_msgs)
foreach(dependency ament_cmake ament_cmake_python rosidl_default_generators ${message_packages})
  find_package(${dependency} REQUIRED)
endforeach()

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/TargetState.msg
  msg/TargetStateArray.msg
  srv/ChooseTarget.srv
  srv/StartTracking.srv
  srv/StopTracking.srv
  DEPENDENCIES ${message_packages}
)

install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME} PATTERN "__pycache__" EXCLUDE)
install(PROGRAMS scripts/tracker_node scripts/player scripts/demo scripts/select_target scripts/follow_nav2
  scripts/resolve_launch_arguments DESTINATION lib/${PROJECT_NAME})
install(PROGRAMS scripts/rgbt-tracker DESTINATION bin)

if(BUILD_TESTING)
  find_package(ament_cmake_pytest REQUIRED)
  ament_add_pytest_test(pytest test TIMEOUT 1800 WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
endif()

ament_export_dependencies(rosidl_default_runtime)
ament_package()

# Before Lyrical, ament_python_install_package clashes with rosidl over the package's name, so the modules and the
# network's weights go beside the generated modules. This must come last: from Lyrical on, it is ament_package() that
# installs rosidl's empty __init__.py, which ours has to replace.
ament_get_python_install_dir(python_dir)
install(DIRECTORY ${PROJECT_NAME}/ DESTINATION ${python_dir}/${PROJECT_NAME}
  PATTERN "__pycache__" EXCLUDE PATTERN "*.pyc" EXCLUDE PATTERN "*.nb[ci]" EXCLUDE)
install(DIRECTORY config/ DESTINATION ${python_dir}/${PROJECT_NAME}/config_files)
