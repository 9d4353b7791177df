"""Small tools that know no physics."""
