-- The catalog's database. The image makes the store's, which has its user's name.
CREATE DATABASE iceberg;
