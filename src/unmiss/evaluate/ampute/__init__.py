"""Make gaps on purpose."""
