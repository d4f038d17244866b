"""Reading the text of a file, with the heading or the page of each part."""
