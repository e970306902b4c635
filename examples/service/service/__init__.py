"""A small service with one shared configuration tree and three stores."""
