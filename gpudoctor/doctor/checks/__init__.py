"""One file for each topic. Every file in these folders is found by listing them."""
