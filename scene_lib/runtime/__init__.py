"""Settings, devices, threads, files and the feature cache, which every other package uses."""
