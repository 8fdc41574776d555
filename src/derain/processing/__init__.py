"""Plan and run jobs: files and directories through media readers, inference and media writers."""
