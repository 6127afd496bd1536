"""The default method for rows that are linked by a group or by time."""
