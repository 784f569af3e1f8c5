from sync_folders import device_a, device_b, folder, join_device  # noqa: F401
