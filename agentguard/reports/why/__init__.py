"""Who wrote a line, or a commit: from the log, and from the record that each approval leaves."""
