-- Run once, when the volume is new. Pawl's role owns its database, and is no superuser.
\getenv password DATABASE_PASSWORD
CREATE ROLE pawl_app LOGIN PASSWORD :'password';
CREATE DATABASE pawl OWNER pawl_app ENCODING 'UTF8' TEMPLATE template0;
