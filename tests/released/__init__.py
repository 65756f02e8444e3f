"""What earlier releases promised: their interface, and files that users stored with them."""
