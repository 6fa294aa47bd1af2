"""Labels: from the user's files to a legend and labelled pixels."""
