"""Sets Superset up in SUPERSET_HOME, serves it on a free port, and prints that port."""

import flask_migrate
from superset.app import create_app
from werkzeug.serving import make_server

app = create_app()
with app.app_context():
    flask_migrate.upgrade()
    security = app.appbuilder.sm
    app.appbuilder.add_permissions(update_perms=True)
    security.sync_role_definitions()
    role = security.find_role("Admin")
    security.add_user("admin", "admin", "admin", "admin@example.com", role, password="admin")

server = make_server("127.0.0.1", 0, app)
print(f"port {server.port}", flush=True)
server.serve_forever()
