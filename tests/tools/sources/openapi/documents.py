"""Small OpenAPI documents."""

TEXT, FORM = {"type": "string"}, "application/x-www-form-urlencoded"


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def parameter(name, place, schema=TEXT, **more):
    return {"name": name, "in": place, "schema": schema, "required": place != "query", **more}


def operation(id, *parameters, body=None, media_type="application/json", encoding=None):
    content = {media_type: {"schema": body, **({"encoding": encoding} if encoding else {})}}
    return {
        "operationId": id,
        "parameters": list(parameters),
        "responses": {"200": {"description": "Done.", "content": {"application/json": {}}}},
        **({"requestBody": {"required": True, "content": content}} if body is not None else {}),
    }


def document(paths, version="3.0.3", **schemas):
    return {
        "openapi": version,
        "info": {"title": "Shop", "version": "1"},
        "paths": paths,
        "components": {"schemas": schemas},
    }


def posting(body, version="3.0.3", schemas=None, **more):
    return document({"/x": {"post": operation("op", body=body, **more)}}, version, **(schemas or {}))


SHOP = document(
    {
        "/orders/{id}": {"parameters": [parameter("id", "path")], "get": operation("order")},
        "/orders/{id}/refund": {
            "post": operation("refund", parameter("id", "path"), body={"properties": {"amount": {"type": "integer"}}})
        },
    }
)
