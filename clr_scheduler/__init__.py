"""Co-location-resistant instance placement for OpenStack Nova."""
