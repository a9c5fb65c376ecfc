"""What the keeper measures of a trial, from outside its trainer."""
