# The template of Surecall's cards. `surecall manifest dingtalk` prints it as the card platform imports it.
schemaVersion: 3.0.0
schema:
  version: 1.0.0
  componentsMap:
    - &component {package: "@ali/dxComponent", version: 1.0.0, main: ./src/index.tsx, exportName: Card, componentName: Card}
    - {<<: *component, exportName: BaseText, componentName: BaseText}
    - {<<: *component, exportName: Input, componentName: Input}
    - {<<: *component, exportName: ButtonList, componentName: ButtonList}
  componentsTree:
    - componentName: Card
      id: node_card
      props:
        summaryContent: {type: variableValue, variableType: global, variable: title}
      children:
        # Plain text throughout. A Markdown component would let a model's words make links and mentions.
        - componentName: BaseText
          id: node_title
          props: &text
            text: &string {type: dynamicString, i18n: false, content: "${title}"}
            bold: true
            maxLine: {type: dynamicNumber, valueType: fixed, value: 9999}
            marginLeft: 12
            marginRight: 12
            marginTop: 12
        - componentName: BaseText
          id: node_text
          props:
            <<: *text
            text: {<<: *string, content: "${text1}${text2}${text3}${text4}${text5}${text6}${text7}${text8}"}
            bold: false
        - componentName: BaseText
          id: node_reply
          props: {<<: *text, text: {<<: *string, content: "${reply}"}}
        - componentName: Input
          id: node_reason
          props:
            id: reason
            title: {<<: *string, content: "${no}"}
            message: {<<: *string, content: "${why}"}
            placeholder: {<<: *string, content: "${why}"}
            currentValue: {<<: *string, content: "${reason}"}
            actionType: setLocalState
            localVarAction: {type: variableValue, variableType: global, varType: string, variable: reason}
            visible: &visible
              type: dynamicVisible
              valueType: condition
              condition:
                op: and
                conditions: [&is_true {type: variable, variableType: global, op: isTrue, variable: asks_why}]
        - componentName: ButtonList
          id: node_buttons
          props:
            direction: horizontal
            buttons:
              type: button
              list:
                - &button
                  id: "1"
                  text: {<<: *string, content: "${yes}"}
                  color: blue
                  status: normal
                  actionType: request
                  visible: {<<: *visible, condition: {op: and, conditions: [{<<: *is_true, variable: is_open}]}}
                  params:
                    - {id: "1", name: answer, type: fixed, value: "yes"}
                    - &value {id: "2", name: value, type: variable, variableType: global, variable: value}
                - <<: *button
                  id: "2"
                  text: {<<: *string, content: "${no}"}
                  color: red
                  params:
                    - {id: "1", name: answer, type: fixed, value: "no"}
                    - *value
                    - {<<: *value, id: "3", name: reason, variable: reason}
                - id: "3"
                  text: {<<: *string, content: "${link}"}
                  color: gray
                  status: normal
                  actionType: url
                  urlType: all
                  url: {type: dynamicLink, valueType: variable, variableType: global, variable: url}
variableList:
  - &variable {id: title, name: title, type: string, private: false, editorVarType: variables}
  - {<<: *variable, id: text1, name: text1}
  - {<<: *variable, id: text2, name: text2}
  - {<<: *variable, id: text3, name: text3}
  - {<<: *variable, id: text4, name: text4}
  - {<<: *variable, id: text5, name: text5}
  - {<<: *variable, id: text6, name: text6}
  - {<<: *variable, id: text7, name: text7}
  - {<<: *variable, id: text8, name: text8}
  - {<<: *variable, id: "yes", name: "yes"}
  - {<<: *variable, id: "no", name: "no"}
  - {<<: *variable, id: why, name: why}
  - {<<: *variable, id: value, name: value}
  - {<<: *variable, id: link, name: link}
  - {<<: *variable, id: url, name: url}
  - {<<: *variable, id: is_open, name: is_open, type: boolean}
  - {<<: *variable, id: asks_why, name: asks_why, type: boolean}
  - {<<: *variable, id: reply, name: reply, private: true}
localList:
  - {<<: *variable, id: reason, name: reason, editorVarType: localList}
mockData: {cardData: {title: Surecall}, cardPrivateData: {}, localData: {}}
formList: []
expList: []
hsfList: []
lwpList: []
extension: {extendType: NORMAL, fileTypeList: []}
